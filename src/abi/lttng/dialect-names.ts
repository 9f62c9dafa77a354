/** Apart from the dialects themselves, so that the command line can offer these without building any layout. */
export const dialectNames = ["2011", "2020-dev", "2.13", "2.14", "2.15", "2.16"] as const;
export type DialectName = (typeof dialectNames)[number];
