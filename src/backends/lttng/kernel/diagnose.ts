import { feature, type Diagnosis, type Feature } from "../../../counting/diagnosis.ts";
import { plural } from "../../../common/text.ts";
import {
  INSTALL_HINT,
  installedModules,
  isLoaded,
  isLockedOut,
  modules,
  runModuleTool,
  unsignedModules,
} from "./tracer/modules.ts";
import { openLoadedTracer, versionText, type Tracer } from "./tracer/tracer.ts";

function moduleFeatures(installed: readonly string[]): Feature[] {
  const needing = (name: string, needed: string[]): Feature => {
    const missing = needed.filter((module) => !isLoaded(module) && !installed.includes(module)).join(" and ");
    return feature(name, missing === "", "its modules are installed", `needs the module ${missing}`);
  };
  const probes = installed.filter((name) => name.startsWith("lttng-probe-")).length;
  return [
    needing("counters and notifiers", [modules.counters, modules.notifiers]),
    needing("event fields", [modules.channels, modules.metadata]),
    { name: "tracepoints", works: probes > 0, detail: `${plural(probes, "probe module")} installed` },
  ];
}

function tracerFeatures({ dialect, prioIsSafe }: Tracer): Feature[] {
  return [
    feature("counter events", dialect.counterEvents, "native", "needs 2.16; hits are counted as lost notifications"),
    feature("kretprobes", dialect.kretprobeNotifiers, "counted and notified", "needs 2.14"),
    feature("prio", prioIsSafe, "in filters and captures", "needs 2.13.11; it crashes this release"),
  ];
}

function diagnoseUnloaded(installed: readonly string[]): Diagnosis {
  if (!installed.includes(modules.tracer)) {
    return { works: false, summary: "lttng-modules is not installed", hint: INSTALL_HINT, features: [], versions: {} };
  }
  const { output: version } = runModuleTool("modinfo", ["-F", "version", modules.tracer]);
  const versions: Diagnosis["versions"] = version ? { tracer: version } : {};
  const found = { features: moduleFeatures(installed), versions };
  const name = `lttng-modules ${version}`.trim();
  if (/^2\.(\d|1[0-2])\./.test(version)) {
    return { ...found, works: false, summary: `${name} is too old`, hint: INSTALL_HINT };
  }
  if (isLockedOut(modules.tracer)) throw unsignedModules();
  if (process.geteuid?.() !== 0) {
    return { ...found, works: false, summary: `${name} is installed, and needs root`, hint: "run it with sudo" };
  }
  return { ...found, works: true, summary: `${name} is installed, and will be loaded on first use` };
}

export function diagnose(): Diagnosis {
  const installed = installedModules();
  if (!isLoaded(modules.tracer)) return diagnoseUnloaded(installed);
  const tracer = openLoadedTracer();
  tracer.close();
  const { version, abiVersion, dialect } = tracer;
  return {
    works: true,
    summary: `lttng-modules ${versionText(version)} is loaded`,
    features: [...moduleFeatures(installed), ...tracerFeatures(tracer)],
    versions: { tracer: versionText(version), abi: `${abiVersion.major}.${abiVersion.minor}`, dialect: dialect.name },
  };
}
