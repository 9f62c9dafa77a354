import type { Caveat } from "../../../../counting/caveats.ts";

const MAX_SHOWN = 8;

export interface GapDetails {
  /** Whether hits are still being missed. By default the gap is over. */
  stillHolds?: () => boolean;
  /** What the user can do about it. */
  hint?: string;
}

/** The reasons why a counter or notifier may have missed some application's hits. */
export class CoverageGaps {
  /** Each message, with whether its cause still holds. */
  private readonly messages = new Map<string, () => boolean>();
  private unshown: (() => boolean)[] = [];
  private unshownCount = 0;
  /** The first gap ever, with what the user can do about it. */
  first: { message: string; hint?: string } | undefined;

  add(message: string, { stillHolds = () => false, hint }: GapDetails): void {
    this.first ??= { message, hint };
    if (this.messages.size < MAX_SHOWN || this.messages.has(message)) {
      this.messages.set(message, stillHolds);
      return;
    }
    this.unshown = [...this.unshown.filter((holds) => holds()), stillHolds];
    this.unshownCount++;
  }

  caveats(): Caveat[] {
    const more = this.unshownCount > 0 ? [`${this.unshownCount} more programs were not fully counted`] : [];
    return [...this.messages.keys(), ...more].map((message) => ({ code: "not_followed", message }));
  }

  /** Returns a step that forgets the gaps that have ended by now. Gaps added in the meantime stay. */
  prepareReset(): () => void {
    const over = [...this.messages].filter(([, stillHolds]) => !stillHolds());
    const unshownOver = this.unshownCount - this.unshown.filter((holds) => holds()).length;
    return () => {
      for (const [message, test] of over) if (this.messages.get(message) === test) this.messages.delete(message);
      this.unshownCount -= unshownOver;
    };
  }
}
