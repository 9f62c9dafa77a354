import { Worker } from "node:worker_threads";
import { HitctlError, type ErrorCode } from "../../common/errors.ts";
import type { ProfileRequest, SamplingBackend } from "../../counting/sampler.ts";
import { ownPath, SCRIPT_BY_DESCRIPTOR } from "../../sys/own-files.ts";
import type { Session } from "./session.ts";

type Methods = { [Name in keyof Session]: Session[Name] } & {
  open(backend: SamplingBackend, request: ProfileRequest): void;
};

export interface Call {
  id: number;
  method: keyof Methods;
  args: unknown[];
}

export interface Answer {
  id: number;
  result?: unknown;
  error?: { code: ErrorCode; message: string; hint: string; cause: string | undefined };
}

/** Calls the Session in src/backends/sampler.worker.ts. */
export class SessionThread {
  private readonly worker: Worker;
  private readonly waiting = new Map<number, { resolve(result: unknown): void; reject(error: unknown): void }>();
  private readonly answers = new Set<Promise<unknown>>();
  private nextId = 0;
  private crash: Error | undefined;

  constructor() {
    // With streams of its own the thread leaves process.stdout alone, which a workload may share; and it closes
    // descriptors that Node did not open.
    const options = { stdout: true, stderr: true, trackUnmanagedFds: false, execArgv: [SCRIPT_BY_DESCRIPTOR] };
    this.worker = new Worker(ownPath("sampler"), options);
    this.worker.on("message", ({ id, result, error }: Answer) => {
      if (error) this.waiting.get(id)?.reject(new HitctlError(error.code, error.message, error));
      else this.waiting.get(id)?.resolve(result);
      this.waiting.delete(id);
    });
    this.worker.on("error", (error) => {
      this.crash = error;
      for (const { reject } of this.waiting.values()) reject(error);
    });
  }

  call<Name extends keyof Methods>(
    method: Name,
    ...args: Parameters<Methods[Name]>
  ): Promise<Awaited<ReturnType<Methods[Name]>>> {
    const answer = new Promise<Awaited<ReturnType<Methods[Name]>>>((resolve, reject) => {
      if (this.crash) return reject(this.crash);
      const id = this.nextId++;
      this.waiting.set(id, { resolve, reject });
      this.worker.postMessage({ id, method, args } satisfies Call);
    });
    this.answers.add(answer);
    return answer.finally(() => this.answers.delete(answer));
  }

  /** Calls that are under way are answered first. */
  async close(): Promise<void> {
    await Promise.allSettled(this.answers);
    await this.worker.terminate();
  }
}
