/** How the hits of a hook find their starts. */
export interface Pairing {
  kind: "call" | "frame" | "since";
}
