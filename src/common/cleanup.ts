/** Undoes the steps of a set-up, last first, unless they are kept. */
export class Cleanup {
  private steps: (() => void)[] = [];

  defer(step: () => void): void {
    this.steps.push(step);
  }

  /** Returns `resource`, which will be closed. */
  own<T extends { close(): void }>(resource: T): T {
    this.defer(() => resource.close());
    return resource;
  }

  /** Hands every step so far to a new owner. */
  move(): Cleanup {
    const owner = new Cleanup();
    owner.steps = this.steps.splice(0);
    return owner;
  }

  /** Runs every step, even if one throws. */
  close(): void {
    const failures: unknown[] = [];
    for (const step of this.steps.splice(0).reverse()) {
      try {
        step();
      } catch (error) {
        failures.push(error);
      }
    }
    if (failures.length > 0) throw failures[0];
  }
}

/** Closes `resource` once `use` has returned or thrown. */
export function closingAfter<R extends { close(): void }, T>(resource: R, use: (resource: R) => T): T {
  try {
    return use(resource);
  } finally {
    resource.close();
  }
}

/** Closes `resource` only if `setUp` throws. */
export function closingOnFailure<R extends { close(): void }>(resource: R, setUp: (resource: R) => void): R {
  try {
    setUp(resource);
    return resource;
  } catch (error) {
    resource.close();
    throw error;
  }
}

export async function withCleanup<T>(action: (cleanup: Cleanup) => T | Promise<T>): Promise<T> {
  const cleanup = new Cleanup();
  try {
    return await action(cleanup);
  } finally {
    cleanup.close();
  }
}
