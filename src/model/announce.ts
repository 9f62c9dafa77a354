let listener: (message: string) => void = () => {};

/** One line for the user, from a layer that cannot print. */
export const announce = (message: string): void => listener(message);

export function onAnnouncement(handler: (message: string) => void): void {
  listener = handler;
}
