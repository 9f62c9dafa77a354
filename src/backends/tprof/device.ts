import { openSync } from "node:fs";
import { encodeValue, u32, type InputOf } from "../../abi/layout.ts";
import {
  sampleIlp32,
  sampleLp64,
  TPROF_MAXCOUNTERS,
  TPROF_VERSION,
  tprofCounts,
  tprofInfo,
  tprofParam,
  tprofRequests,
  tprofStat,
} from "../../abi/tprof.ts";
import { errnoOf, HitctlError, unlessErrno } from "../../common/errors.ts";
import { statisticNames, type CpuCounts, type SamplerInfo, type Statistics } from "../../counting/sampler.ts";
import { Descriptor } from "../../sys/descriptor.ts";
import { ioctl } from "../../sys/portable.ts";
import { processorFor, type Processor } from "./events.ts";

export const DEVICE_PATH = "/dev/tprof";

const unavailable = (message: string, hint: string, cause?: unknown): HitctlError =>
  new HitctlError("BACKEND_UNAVAILABLE", message, { hint, cause });

export function openFailure(cause: unknown): HitctlError {
  const errno = errnoOf(cause);
  if (errno === "EBUSY") {
    return new HitctlError("IN_USE", `${DEVICE_PATH} is busy: another profiler has it open`, {
      hint: `end that one (hitctl tprof stop, if it is hitctl's); fstat ${DEVICE_PATH} names it`,
      cause,
    });
  }
  if (errno === "EACCES" || errno === "EPERM") {
    return new HitctlError("PERMISSION_DENIED", `you may not open ${DEVICE_PATH}`, { hint: "run this as root", cause });
  }
  const hint =
    process.platform === "netbsd"
      ? `load it with: modload tprof_x86 (on Arm: modload tprof); /dev/MAKEDEV tprof makes ${DEVICE_PATH}`
      : "this back end is for NetBSD 10; on Linux use --backend perf";
  return unavailable(`there is no tprof driver: opening ${DEVICE_PATH} gave ${errno}`, hint, cause);
}

function openDevice(): number {
  try {
    return openSync(DEVICE_PATH, "r+");
  } catch (cause) {
    throw openFailure(cause);
  }
}

/** The open device. Closing it stops the counters and throws away their figures and unread samples. */
export class Device extends Descriptor {
  readonly processor: Processor;
  readonly info: SamplerInfo;

  constructor() {
    super(openDevice());
    try {
      // GETINFO must come first: Intel's back end learns the width of its counters while answering it.
      this.processor = this.identify();
      this.info = this.describe();
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** False if the driver does not take the event. */
  configure(param: InputOf<typeof tprofParam>): boolean {
    return this.request("CONFIGURE_EVENT", tprofParam.encode(param), ["EINVAL"]) !== undefined;
  }

  start(mask: number): void {
    this.request("START", encodeValue(u32, mask));
  }

  stop(mask: number): void {
    this.request("STOP", encodeValue(u32, mask));
  }

  statistics(): Statistics {
    const buffer = tprofStat.encode();
    this.request("GETSTAT", buffer);
    const stat = tprofStat.decode(buffer);
    return Object.fromEntries(statisticNames.map((name) => [name, stat[`ts_${name}`]])) as Statistics;
  }

  /** The totals of the first `counters` counters, on each CPU until the driver says that there are no more. */
  counts(counters: number): CpuCounts[] {
    const counts: CpuCounts[] = [];
    for (let cpu = 0; ; cpu++) {
      const answer = this.request("GETCOUNTS", tprofCounts.encode({ c_cpu: cpu }), ["ESRCH"]);
      if (!answer) return counts;
      counts.push({ cpu, values: tprofCounts.decode(answer).c_count.slice(0, counters) });
    }
  }

  /** Returns `argument`, or undefined if the request fails with one of the `expected` errnos. */
  private request(name: keyof typeof tprofRequests, argument: Buffer, expected: string[] = []): Buffer | undefined {
    try {
      return unlessErrno(expected, () => {
        ioctl(this.fd, tprofRequests[name].number, argument);
        return argument;
      });
    } catch (cause) {
      const errno = errnoOf(cause);
      if (errno === undefined) throw cause;
      throw new HitctlError("KERNEL_REFUSED", `the tprof driver answered TPROF_IOC_${name} with ${errno}`, {
        hint: "check that the driver supports this processor; dmesg may say more",
        cause,
      });
    }
  }

  private identify(): Processor {
    const needs = `hitctl speaks version ${TPROF_VERSION}, that of NetBSD 10; use the system's tprof(8)`;
    const answer = this.request("GETINFO", tprofInfo.encode(), ["EINVAL", "ENOTTY"]);
    if (!answer) throw unavailable(`${DEVICE_PATH} does not say which ABI version it has`, needs);
    const { ti_version: version, ti_ident: ident } = tprofInfo.decode(answer);
    if (version !== TPROF_VERSION) throw unavailable(`${DEVICE_PATH} has ABI version ${version}`, needs);
    const processor = processorFor(ident);
    if (processor) return processor;
    const hint = "on x86, load the driver's back end with: modload tprof_x86";
    throw unavailable(`the tprof driver does not know this processor (ident ${ident})`, hint);
  }

  private describe(): SamplerInfo {
    const counters = this.request("GETNCOUNTERS", encodeValue(u32, 0), ["ENOENT"])?.readUInt32LE() ?? 0;
    if (counters === 0) {
      const hint = "in a virtual machine, have the hypervisor pass the performance counters through";
      throw unavailable("the tprof driver has no counters on this processor", hint);
    }
    const { ident, defaultEvent, title, events } = this.processor;
    return {
      version: TPROF_VERSION,
      ident,
      hardware: true,
      counters: Math.min(counters, TPROF_MAXCOUNTERS),
      cpus: this.counts(0).length,
      recordSize: ["arm", "ia32"].includes(process.arch) ? sampleIlp32.size : sampleLp64.size,
      defaultEvent,
      tables: [{ title, events: [...events.keys()] }],
    };
  }
}
