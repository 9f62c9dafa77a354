/** The thread that runs one profile, so that its samples are drained however busy the main thread is. */
import { parentPort } from "node:worker_threads";
import { explainFailure } from "../common/failure.ts";
import type { ProfileRequest, SamplingBackend } from "../counting/sampler.ts";
import { Session } from "./sampling/session.ts";
import type { Answer, Call } from "./sampling/thread.ts";

const drivers = { perf: () => import("./perf/driver.ts"), tprof: () => import("./tprof/driver.ts") };

let session: Session | undefined;

async function open(backend: SamplingBackend, request: ProfileRequest): Promise<void> {
  session = new Session(backend, (await drivers[backend]()).driver, request);
}

function perform({ method, args }: Call): unknown {
  if (method === "open") return open(...(args as Parameters<typeof open>));
  if (!session) throw new Error(`${method} came before open`);
  return Reflect.apply(session[method], session, args);
}

async function answer(call: Call): Promise<Answer> {
  try {
    return { id: call.id, result: await perform(call) };
  } catch (error) {
    const { code, message, hint, cause } = explainFailure(error);
    return { id: call.id, error: { code, message, hint, cause: cause instanceof Error ? cause.stack : undefined } };
  }
}

parentPort?.on("message", (call: Call) => void answer(call).then((reply) => parentPort?.postMessage(reply)));
