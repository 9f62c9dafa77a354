/** Measuring, cutting and wrapping text by the terminal columns that it takes. */
import stringWidth from "string-width";

export const widthOf = (text: string): number => (/^[ -~]*$/.test(text) ? text.length : stringWidth(text));

/** As many of `characters`, from the first, as fit in `width`. */
function leading(characters: readonly string[], width: number): string[] {
  const end = characters.findIndex((character) => (width -= widthOf(character)) < 0);
  return characters.slice(0, end < 0 ? undefined : end);
}

/** The middle goes, since paths and names differ most at their ends. */
export function cutToWidth(text: string, width: number): string {
  if (widthOf(text) <= width) return text;
  const characters = [...text];
  const head = leading(characters, (width - 1) >> 1).join("");
  const tail = leading(characters.reverse(), width - 1 - widthOf(head)).reverse();
  return `${head}…${tail.join("")}`;
}

/** Lines end at spaces, or inside a word that is longer than a line. */
export function wrapToWidth(text: string, width: number): string[] {
  const lines: string[] = [];
  while (widthOf(text) > width) {
    const fitting = leading([...text], Math.max(2, width)).join("");
    const space = text.lastIndexOf(" ", fitting.length);
    lines.push(space > 0 ? text.slice(0, space) : fitting);
    text = text.slice(space > 0 ? space + 1 : fitting.length);
  }
  return [...lines, text];
}
