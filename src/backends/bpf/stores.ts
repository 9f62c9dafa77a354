import type { BackendContext, BackendStores } from "../../counting/backend.ts";
import { BpfCounters } from "./named/counters.ts";
import { BpfNotifiers } from "./named/notifiers.ts";

export const createStores = (context: BackendContext): BackendStores => ({
  counters: new BpfCounters(context),
  notifiers: new BpfNotifiers(context),
});
