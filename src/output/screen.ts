import { writeSync } from "node:fs";

const ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l"; // Alternate screen, no cursor, no wrapping.
const LEAVE = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";
const HOME = "\x1b[H";
const CLEAR_LINE = "\x1b[2K";
const CLEAR_BELOW = "\x1b[J";

const CTRL_C = "\x03";
const CTRL_L = "\x0c";
const CTRL_Z = "\x1a";
const CTRL_BACKSLASH = "\x1c";

/** An escape sequence, such as an arrow key's, or one character. */
// eslint-disable-next-line no-control-regex
const KEY = /\x1b\[[0-9;]*[@-~]|\x1bO.|./gsu;

const endingSignals = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGUSR2", "SIGXCPU"] as const;

export interface ScreenSize {
  columns: number;
  rows: number;
}

export interface ScreenView {
  /** The lines of one frame, with users' text already escaped. What does not fit is cut. */
  render(size: ScreenSize): string[];
  /** Any key but q, Ctrl-C, Ctrl-L and Ctrl-Z. The screen is drawn again afterwards. */
  onKey?(key: string): void;
}

/**
 * A full-screen view on stdout, which must be a terminal. The terminal is restored on quitting, at exit, on a signal
 * that ends the process, and for as long as the process is suspended.
 */
export class Screen {
  private readonly closing = new AbortController();
  private readonly listeners: (() => void)[] = [];
  private shown = false;
  private isSuspending = false;

  /** `whenSafe` may put off a suspension until the process holds nothing that others need. */
  constructor(
    private readonly view: ScreenView,
    private readonly whenSafe = (suspend: () => void): void => suspend(),
  ) {
    this.listen(process, "exit", () => this.leave());
    this.listen(process, "SIGTSTP", () => this.suspend(process.pid));
    this.listen(process, "SIGCONT", () => this.enter());
    this.listen(process.stdout, "resize", () => this.draw());
    for (const signal of endingSignals) this.listen(process, signal, () => this.endBy(signal));
    if (process.stdin.isTTY) this.listen(process.stdin, "data", (keys) => this.press(String(keys)));
    this.enter();
  }

  draw(): void {
    if (!this.shown) return;
    const size = { columns: process.stdout.columns || 80, rows: process.stdout.rows || 24 };
    const lines = this.view.render(size).slice(0, size.rows);
    const rest = lines.length < size.rows ? `\r\n${CLEAR_BELOW}` : "";
    process.stdout.write(HOME + lines.map((line) => CLEAR_LINE + line).join("\r\n") + rest);
  }

  /** Calls `refresh` after each `delay()` milliseconds, until q or Ctrl-C. An error is thrown on the normal screen. */
  async refreshUntilQuit(delay: () => number, refresh: () => Promise<void>): Promise<void> {
    const { setTimeout } = await import("node:timers/promises");
    try {
      while (await setTimeout(delay(), true, { signal: this.closing.signal }).catch(() => false)) await refresh();
    } finally {
      this.close();
    }
  }

  close(): void {
    this.leave();
    for (const remove of this.listeners.splice(0)) remove();
    this.closing.abort();
  }

  private listen(source: NodeJS.EventEmitter, event: string, listener: (value: unknown) => void): void {
    source.on(event, listener);
    this.listeners.push(() => source.off(event, listener));
  }

  private enter(): void {
    if (process.stdin.isTTY) process.stdin.setRawMode(true).resume();
    if (!this.shown) process.stdout.write(ENTER);
    this.shown = true;
    this.draw();
  }

  private leave(): void {
    if (!this.shown) return;
    this.shown = false;
    try {
      writeSync(process.stdout.fd, LEAVE);
      if (process.stdin.isTTY) process.stdin.setRawMode(false);
    } catch {
      // The terminal has hung up, so there is nothing to restore.
    }
    if (process.stdin.isTTY) process.stdin.pause();
  }

  private press(keys: string): void {
    for (const key of keys.match(KEY) ?? []) {
      if (key === "q" || key === CTRL_C) return this.close();
      if (key === CTRL_BACKSLASH) return this.endBy("SIGQUIT");
      // In raw mode the terminal does not stop the job, so stop the whole process group as it would.
      if (key === CTRL_Z) return this.suspend(0);
      if (key !== CTRL_L) this.view.onKey?.(key);
    }
    this.draw();
  }

  private suspend(pid: number): void {
    if (this.isSuspending) return;
    this.isSuspending = true;
    this.whenSafe(() => {
      this.isSuspending = false;
      this.leave();
      process.kill(pid, "SIGSTOP");
    });
  }

  private endBy(signal: NodeJS.Signals): void {
    this.close();
    process.kill(process.pid, signal);
  }
}
