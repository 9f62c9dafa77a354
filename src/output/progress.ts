import type { Sink } from "./sink.ts";

const QUIET_MS = 500;
const REDRAW_MS = 100;

/** One line that is redrawn in place. It shows only on a terminal, and only once the work has proved to be slow. */
export class Progress {
  private nextDraw = Date.now() + QUIET_MS;
  private width = 0;

  constructor(
    private readonly sink: Sink,
    private readonly label: string,
  ) {}

  update(fraction: number): void {
    if (Date.now() < this.nextDraw || !this.sink.isTerminal) return;
    this.nextDraw = Date.now() + REDRAW_MS;
    const line = `${this.label} ${Math.floor(fraction * 100)}%`;
    this.width = line.length;
    this.sink.write(`\r${line}`);
  }

  close(): void {
    if (this.width > 0) this.sink.write(`\r${" ".repeat(this.width)}\r`);
    this.width = 0;
  }
}
