# What one run may do.
version: 1
probes:
  - syscall:getppid
  - syscall:getuid
by: event
max_keys: 1000
max:
  syscall:getppid: 1000
  "syscall:get*": 10000
min:
  syscall:getuid: 2
tolerance:
  "*": 5%
  syscall:getuid: 10
