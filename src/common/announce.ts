let listener: (message: string) => void = () => {};

/** One line for the user, from a layer that cannot print. */
export const announce = (message: string): void => listener(message);

const said = new Set<string>();

/** Like `announce`, for a line that would otherwise come again, as with each run of --repeat. */
export function announceOnce(message: string): void {
  if (!said.has(message)) announce(message);
  said.add(message);
}

export function onAnnouncement(handler: (message: string) => void): void {
  listener = handler;
}
