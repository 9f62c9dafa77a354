import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { constants, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { withCleanup, type Cleanup } from "../../../common/cleanup.ts";
import { HitctlError } from "../../../common/errors.ts";
import { didYouMean, nearNames } from "../../../common/suggest.ts";
import type { BackendContext, CountRequest, Measurement } from "../../../counting/backend.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import { CellStore } from "../../../counting/cell-store.ts";
import { runSettings } from "../../../counting/live-counter.ts";
import { bareContexts, hiddenFieldNotices } from "../../../query/expression/advice.ts";
import { expressionsOf } from "../../../query/query.ts";
import type { Workload, WorkloadEnd } from "../../../workload/workload.ts";
import { SessionDaemon } from "./daemon/session-daemon.ts";
import { UnregisteredAppDetector } from "./daemon/unregistered-app-detector.ts";
import type { ActiveRule } from "./objects/active-rule.ts";
import { UstCounter } from "./objects/counter.ts";
import { ABORTED } from "./protocol/exit-status-probe.ts";
import { branchUnder, type Peer } from "./protocol/peer.ts";
import { ownUid } from "./protocol/run-directory.ts";
import { Sockets, socketsFit } from "./protocol/sockets.ts";
import { namesReadSoFar } from "./tracepoints/catalog.ts";
import type { Pattern } from "./tracepoints/pattern.ts";

/** The longest that a program waits for hitctl: once as it starts, and once as it loads a provider. */
const REGISTER_TIMEOUT_MS = 10_000;

const ABORT_STATUS = 128 + constants.signals.SIGABRT;

const socketDirectory = (home: string): string => join(home, ".lttng");

function makeHome(cleanup: Cleanup, forAllUsers: boolean): string {
  const prefix = (parent: string): string => join(resolve(parent), "hitctl-ust-");
  const home = mkdtempSync(prefix(socketsFit(socketDirectory(`${prefix(tmpdir())}XXXXXX`)) ? tmpdir() : "/tmp"));
  cleanup.defer(() => rmSync(home, { recursive: true, force: true }));
  if (forAllUsers) chmodSync(home, 0o711);
  return home;
}

/** Only root's command can go on as another user, whose processes must then descend from hitctl. */
function rejectReason({ pid, uid }: Peer): string | undefined {
  if (uid === ownUid() || branchUnder(process.pid, pid)) return undefined;
  return `it runs as user ${uid}, and does not descend from the command`;
}

function neverMatched({ probe, glob }: Pattern, wasReached: boolean): HitctlError {
  const near = nearNames(glob, namesReadSoFar()).map((name) => `ust:${name}`);
  const hint = wasReached
    ? `${didYouMean(near)}hitctl list 'ust:*' --binary PROGRAM shows what there is`
    : "no LTTng-UST program registered: it must load liblttng-ust 2.13 or later, and keep LTTNG_HOME in its environment";
  return new HitctlError("NO_SUCH_PROBE", `nothing in the command matched ${probe.text}`, {
    hint,
    subject: probe.text,
  });
}

/** An application that closes the tracer's descriptors and exits at once cannot be told from one that just exits. */
function closingCaveats(counter: UstCounter, { status }: WorkloadEnd): Caveat[] {
  if (!counter.usedNotifiers || counter.gaps.first) return [];
  if (status === ABORT_STATUS) return [{ code: "not_followed", message: `the command ${ABORTED}` }];
  const message = "a program that closed the tracer's descriptors just before it ended would also count nothing";
  return counter.fired.size === 0 ? [{ code: "skips_unknown", message }] : [];
}

/** Throws where the reading would pass "could not measure" off as a count. */
function checkOutcome(counter: UstCounter, { patterns }: ActiveRule, daemon: SessionDaemon, cells: CellStore): void {
  const [typeMismatch] = counter.typeMismatches.values();
  if (typeMismatch) throw typeMismatch;
  const hadHits = counter.fired.size > 0 || counter.hadUncheckedHits || cells.dropped > 0n;
  const missed = counter.gaps.first;
  if (missed && !hadHits) {
    throw new HitctlError("KERNEL_REFUSED", `nothing could be counted: ${missed.message}`, {
      hint: missed.hint ?? "leave --ust-mode out, and use a 64-bit program on LTTng-UST 2.13 to 2.16",
    });
  }
  if (missed || counter.hadUncheckedHits) return;
  const names = [...counter.seen.keys(), ...counter.fired];
  const unmatched = patterns.find(({ matches, isWildcard }) =>
    names.every((name) => (name === undefined ? !isWildcard : !matches(name))),
  );
  if (unmatched) throw neverMatched(unmatched, daemon.wasReached);
}

export function open(
  context: BackendContext,
  { shape, query }: CountRequest,
  workload: Workload,
): Promise<Measurement> {
  return withCleanup((cleanup) => {
    const settings = runSettings(shape);
    const cells = new CellStore(settings);
    const counter = cleanup.own(new UstCounter(settings, cells, () => undefined));
    const rule = counter.ruleFor(query);
    rule.settled = true;
    counter.rules = [rule];

    const isRoot = ownUid() === 0;
    const home = makeHome(cleanup, isRoot);
    const sockets = cleanup.own(new Sockets(socketDirectory(home), isRoot));
    // Notices wait for the end, when the command no longer writes to the same stream.
    const notices: string[] = [];
    const unregistered = cleanup.own(new UnregisteredAppDetector(counter.gaps));
    const admit = (peer: Peer): string | undefined => {
      unregistered.arrived(peer.pid);
      return rejectReason(peer);
    };
    const daemon = cleanup.own(new SessionDaemon(sockets, admit, (message) => notices.push(message)));
    daemon.objects.add(counter);

    const env = {
      LTTNG_HOME: home,
      LTTNG_UST_REGISTER_TIMEOUT: String(REGISTER_TIMEOUT_MS),
      ...(process.env.LTTNG_UST_APP_PATH !== undefined && { LTTNG_UST_APP_PATH: socketDirectory(home) }),
    };
    const resources = cleanup.move();
    const finalCaveats: Caveat[] = [];
    return {
      async run() {
        const end = await workload.start({ env }).wait();
        daemon.close();
        counter.collect();
        finalCaveats.push(...unregistered.finish(), ...closingCaveats(counter, end));
        notices.push(...hiddenFieldNotices(bareContexts(expressionsOf(query)), [...counter.seen.values()]));
        for (const message of new Set(notices)) context.notice(message);
        if (!end.timedOut) checkOutcome(counter, rule, daemon, cells);
        return end;
      },
      read(request) {
        counter.collect();
        const reading = cells.read(request, () => counter.knownKeys([rule]));
        return { ...reading, caveats: [...counter.caveats(), ...reading.caveats, ...finalCaveats] };
      },
      close: () => resources.close(),
    };
  });
}
