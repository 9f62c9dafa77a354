/** The HTTP side of `serve`. It answers GET and HEAD, and no request can change anything. */
import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { isIP, type AddressInfo, type Socket } from "node:net";
import { errnoOf, HitctlError, type ErrorCode } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import type { ListenAddress } from "./listen-address.ts";
import { EXPOSITION_TYPE } from "./exposition.ts";

const MAX_CONNECTIONS = 64;
/** For a client to send its request, and to take some more of the answer. */
const STALL_MS = 5000;
/** Longer than the usual scrape intervals, so that Prometheus keeps its connection. */
const IDLE_TIMEOUT_MS = 120_000;
const PLAIN_TEXT = "text/plain; charset=utf-8";

export interface MetricsServer {
  url: string;
  isLoopback: boolean;
  close(): void;
}

function reply(response: ServerResponse, status: number, body: string | Buffer[], contentType = PLAIN_TEXT): void {
  const chunks = typeof body === "string" ? [Buffer.from(body)] : body;
  response.writeHead(status, {
    "Content-Type": contentType,
    "Content-Length": chunks.reduce((sum, { length }) => sum + length, 0),
    "X-Content-Type-Options": "nosniff",
    ...(status === 405 && { Allow: "GET, HEAD" }),
  });
  response.setTimeout(STALL_MS).cork();
  for (const chunk of chunks) response.write(chunk);
  response.end();
}

/** Scrapes that arrive during a reading share the next one: none gets older data, and only one reading runs at a time. */
function shared<T>(read: () => Promise<T>): () => Promise<T> {
  let running: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  const begin = (): Promise<T> => {
    next = undefined;
    return read();
  };
  return () => {
    if (next) return next;
    next = running.then(begin);
    running = Promise.allSettled([next]);
    return next;
  };
}

/** A new connection pushes out the one that has been idle longest, so idle clients cannot lock a scraper out. */
function limitConnections(server: Server): void {
  const open = new Set<Socket>();
  const idle = new Set<Socket>();
  const forget = (socket: Socket): void => [open, idle].forEach((sockets) => sockets.delete(socket));
  server.prependListener("request", ({ socket }, response) => {
    idle.delete(socket);
    response.on("finish", () => open.has(socket) && idle.add(socket));
  });
  server.on("connection", (socket) => {
    open.add(socket.on("close", () => forget(socket)));
    const [idlest = socket] = idle.add(socket);
    if (open.size > MAX_CONNECTIONS) forget(idlest.destroy());
  });
}

const listenFailures: Record<string, [ErrorCode, cause: string, hint: string]> = {
  EADDRINUSE: ["IN_USE", "the port is in use", "stop what listens there, or choose another with --listen"],
  EACCES: ["PERMISSION_DENIED", "permission denied", "choose a port from 1024 up, or run as root"],
  EADDRNOTAVAIL: ["USAGE", "this machine has no such address", "ip address shows those that it has"],
  EAFNOSUPPORT: ["USAGE", "this machine has no IPv6", "give an IPv4 address"],
};

function explainListening(cause: unknown, { host, port }: ListenAddress): HitctlError {
  const doing = `listen on ${host} port ${port}`;
  const known = listenFailures[errnoOf(cause) ?? ""];
  if (!known) return explainFailure(cause, doing);
  return new HitctlError(known[0], `cannot ${doing}: ${known[1]}`, { hint: known[2], cause });
}

export async function serveMetrics(
  address: ListenAddress,
  readMetrics: () => Promise<Buffer[]>,
): Promise<MetricsServer> {
  // Node would take it for a host name, and look it up.
  if (!isIP(address.host)) {
    throw new HitctlError("USAGE", `'${address.host}' is not an IP address`, { hint: "write it like [::1]:9464" });
  }
  const collect = shared(readMetrics);
  function answer({ method, url = "" }: IncomingMessage, response: ServerResponse): void {
    const [path] = url.split("?", 1);
    if (method !== "GET" && method !== "HEAD") return reply(response, 405, "hitctl serve is read-only\n");
    if (path !== "/metrics") return reply(response, path === "/" ? 200 : 404, "hitctl's metrics are at /metrics\n");
    collect().then(
      (body) => reply(response, 200, body, EXPOSITION_TYPE),
      (error: unknown) => reply(response, 500, `${explainFailure(error).code}; the log of hitctl serve says more\n`),
    );
  }
  const timeouts = { requestTimeout: STALL_MS, headersTimeout: STALL_MS, keepAliveTimeout: IDLE_TIMEOUT_MS };
  const server = createServer({ ...timeouts, connectionsCheckingInterval: STALL_MS / 2 }, answer);
  limitConnections(server);
  server.timeout = IDLE_TIMEOUT_MS;
  await once(server.listen(address), "listening").catch((error: unknown) => {
    throw explainListening(error, address);
  });
  const { address: host, port, family } = server.address() as AddressInfo;
  return {
    url: `http://${family === "IPv6" ? `[${host}]` : host}:${port}/metrics`,
    isLoopback: host.startsWith("127.") || host === "::1",
    close: () => server.close().closeAllConnections(),
  };
}
