/** The names are kept apart from the dialects, so that the command line can offer them without building any layout. */
export const dialectNames = ["2011", "2020-dev", "2.13", "2.14", "2.15", "2.16"] as const;
export type DialectName = (typeof dialectNames)[number];
