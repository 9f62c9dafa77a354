/** Markdown, as the pages under docs/ use it, in the man(7) language. */
import { marked } from "marked";

/** The date that the pages carry: that of the release. */
const DATE = "2026-12-25";

const unicode = (character) => `\\[u${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}]`;
const specials = { "\\": "\\e", "-": "\\-", "'": "\\(aq", '"': "\\(dq", "`": "\\(ga", "~": "\\(ti", "^": "\\(ha" };

export const escape = (text) => text.replace(/[\\'"`~^-]|[^\n -~]/gu, (found) => specials[found] ?? unicode(found));
export const bold = (text) => `\\fB${escape(text)}\\fR`;

const textLine = (line) => (/^[.']/.test(line) ? `\\&${line}` : line);

/** Escaped text as input lines, short enough for `mandoc -T lint`. */
export function filled(text) {
  const lines = [""];
  for (const word of text.trim().split(/\s+/)) {
    if (lines.at(-1) && lines.at(-1).length + word.length >= 76) lines.push(word);
    else lines[lines.length - 1] += (lines.at(-1) && " ") + word;
  }
  return lines.filter(Boolean).map(textLine);
}

export const example = (text) => [
  ".RS 4",
  ".nf",
  ...text.split("\n").map((line) => textLine(escape(line.trimEnd())) || "\\&"),
  ".fi",
  ".RE",
];

/** `reference` gives the text for a link's target, if that has a man page. */
function inline(tokens, reference) {
  return tokens
    .map((token) => {
      if (token.type === "codespan") return bold(token.text);
      if (token.type === "br") return " ";
      const text = token.tokens ? inline(token.tokens, reference) : escape(token.text);
      if (token.type === "strong") return `\\fB${text}\\fR`;
      if (token.type === "em") return `\\fI${text}\\fR`;
      const target = token.type === "link" && reference(token.href);
      if (!target) return text;
      return token.text.endsWith(".md") ? target : `${text} (${target})`;
    })
    .join("");
}

/** Wide tables do not fit a terminal, so each row is a tagged paragraph. */
function tableRows({ header, rows }, reference) {
  const titles = header.map((cell) => inline(cell.tokens, reference));
  return rows.flatMap((row) => {
    const [tag, ...cells] = row.map((cell) => inline(cell.tokens, reference));
    const labelled = cells.flatMap((cell, i) => {
      const label = cells.length > 1 && titles[i + 1] ? `\\fI${titles[i + 1]}\\fR: ` : "";
      return cell ? [".br", ...filled(label + cell)] : [];
    });
    return [".TP 4", ...filled(tag.replaceAll(" ", "\\ ") || "\\&"), ...labelled.slice(1)];
  });
}

function block(token, reference) {
  switch (token.type) {
    case "heading":
      return [token.depth <= 2 ? `.SH "${escape(token.text.replaceAll("`", "").toUpperCase())}"` : subsection(token.text)];
    case "paragraph":
    case "text":
      return [".PP", ...filled(inline(token.tokens, reference))];
    case "code":
      return [".PP", ...example(token.text)];
    case "table":
      return tableRows(token, reference);
    case "blockquote":
      return token.tokens.flatMap((child) => block(child, reference));
    case "list":
      return token.items.flatMap((item, i) => {
        const [, ...body] = item.tokens.flatMap((child) => block(child, reference));
        return [token.ordered ? `.IP ${i + 1}. 4` : ".IP \\(bu 2", ...body];
      });
    default:
      return [];
  }
}

export const subsection = (title) => `.SS "${escape(title.replaceAll("`", ""))}"`;

/** A document's title, and the rest of it. */
export function fromMarkdown(markdown, reference) {
  const [title, ...tokens] = marked.lexer(markdown);
  return { title: title.text.replaceAll("`", ""), lines: tokens.flatMap((token) => block(token, reference)) };
}

export function page({ name, section, summary, lines }) {
  const all = [`.TH ${name.toUpperCase()} ${section} ${DATE} hitctl "hitctl manual"`, ".SH NAME"];
  all.push(...filled(`${escape(name)} \\- ${escape(summary)}`));
  for (const line of lines) {
    const previous = all.at(-1);
    if (line.startsWith(".SH") && previous === ".SH DESCRIPTION") all.pop();
    if (line !== ".PP" || !/^\.S[HS]/.test(previous)) all.push(line);
  }
  return `${all.join("\n")}\n`;
}
