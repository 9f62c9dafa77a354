# Nobody has this uid, so the objects count nothing.
version: 1
counters:
  calls:
    by: [comm, event]
    max_keys: 1000
    probes: syscall:getppid
    uid: 3999999
  sizes:
    bitness: 32
    global_sum_step: 10000
    coalesce_hits: true
    enabled: false
    dimensions:
      - size: 24
        overflow: 23
    rules:
      - probes: [syscall:write, syscall:read]
        filter: fd > 2
        index: log2(count)
        sum: count
        token: 7
        uid: 3999999
notifiers:
  opens:
    probes: syscall:openat
    capture: [comm, filename]
    buffer_size: 64k
    error_counter_index: 5
    uid: 3999999
