/** One unit's part of `.debug_line`: the file and line of each instruction. */
import { posix } from "node:path";
import { Attribute, Form, LineContent, LineOperation } from "../../abi/dwarf.ts";
import { textFromBytes } from "../../common/text.ts";
import { lastAtOrBelow } from "../addresses/function-table.ts";
import type { Cursor } from "./cursor.ts";
import { readForm, readInitialLength, type Encoding } from "./forms.ts";
import { RangeIndex } from "./ranges.ts";
import type { Unit } from "./unit.ts";

interface ListedPath {
  name: string;
  directory: number;
}

/** A run of instructions, with a row for each change. */
type Sequence = Record<"addresses" | "files" | "lines", number[]>;

interface Header {
  end: number;
  instructionSize: number;
  lineBase: number;
  lineRange: number;
  /** By each standard operation from 1 on, how many operands it has. */
  operandCounts: Buffer;
}

const END_SEQUENCE = 1;
const SET_ADDRESS = 2;

export class LineTable {
  private directories: ListedPath[] = [];
  private files: ListedPath[] = [];
  private readonly sequences = new RangeIndex<Sequence>();

  constructor(private readonly unit: Unit) {
    const offset = unit.root.number(Attribute.STMT_LIST);
    if (offset === undefined) return;
    const cursor = unit.file.cursor("line", offset);
    const header = this.readHeader(cursor);
    cursor.spend(header.end - offset);
    this.run(cursor, header);
  }

  /** The path that a file's number stands for. */
  pathOf(file: number): string | undefined {
    const listed = this.files[file];
    if (!listed) return undefined;
    const parts = [this.directories[0], listed.directory > 0 && this.directories[listed.directory], listed];
    const names = parts.flatMap((part) => (part ? part.name : []));
    return posix.join(...names.slice(Math.max(0, names.findLastIndex(posix.isAbsolute))));
  }

  placeAt(address: number): { file: number; line: number } | undefined {
    const sequence = this.sequences.find(address);
    if (!sequence) return undefined;
    const row = lastAtOrBelow(sequence.addresses, address);
    return { file: sequence.files[row] ?? 0, line: sequence.lines[row] ?? 0 };
  }

  /** Leaves the cursor at the program. */
  private readHeader(cursor: Cursor): Header {
    const { end, offsetSize } = readInitialLength(cursor);
    const version = cursor.unsigned(2);
    if (version >= 5) cursor.skip(2);
    const programStart = cursor.unsigned(offsetSize) + cursor.at;
    const instructionSize = cursor.byte();
    cursor.skip(version >= 4 ? 2 : 1);
    const [lineBase, lineRange, firstSpecial] = [cursor.signed(1), cursor.byte(), cursor.byte()];
    if (lineRange === 0 || firstSpecial === 0) throw cursor.damaged("has a header that makes no sense");
    const operandCounts = cursor.data.subarray(cursor.at, cursor.at + firstSpecial - 1);
    cursor.skip(firstSpecial - 1);
    if (version >= 5) {
      const encoding = { version, offsetSize, addressSize: this.unit.addressSize };
      [this.directories, this.files] = [this.readPaths(cursor, encoding), this.readPaths(cursor, encoding)];
    } else {
      this.readOldPaths(cursor);
    }
    cursor.at = programStart;
    return { end, instructionSize, lineBase, lineRange, operandCounts };
  }

  private readPaths(cursor: Cursor, encoding: Encoding): ListedPath[] {
    const columns = Array.from({ length: cursor.byte() }, () => [cursor.leb128(), cursor.leb128()] as const);
    const paths: ListedPath[] = [];
    for (let count = cursor.leb128(); count > 0; count--) {
      const [path, start] = [{ name: "", directory: 0 }, cursor.at];
      for (const [content, form] of columns) {
        const value = readForm(cursor, form, encoding);
        if (content === LineContent.DIRECTORY_INDEX) path.directory = value;
        if (content !== LineContent.PATH) continue;
        const text = form === Form.STRING ? cursor.from(value) : this.unit.stringAt(form, value);
        path.name = text ? textFromBytes(text.string()) : "";
      }
      if (cursor.at === start) throw cursor.damaged("has an endless list of files");
      paths.push(path);
    }
    return paths;
  }

  /** Before DWARF 5 both lists count from 1, and directory 0 is the compiler's own. */
  private readOldPaths(cursor: Cursor): void {
    const nextName = (): string => textFromBytes(cursor.string());
    this.directories = [{ name: this.unit.root.string(Attribute.COMP_DIR) ?? "", directory: 0 }];
    for (let name; (name = nextName());) this.directories.push({ name, directory: 0 });
    this.files.length = 1;
    for (let name; (name = nextName());) {
      const [directory] = [cursor.leb128(), cursor.leb128(), cursor.leb128()];
      this.files.push({ name, directory });
    }
  }

  private run(cursor: Cursor, { end, instructionSize, lineBase, lineRange, operandCounts }: Header): void {
    const firstSpecial = operandCounts.length + 1;
    const stepOf = (special: number): number => Math.floor((special - firstSpecial) / lineRange) * instructionSize;
    let sequence: Sequence = { addresses: [], files: [], lines: [] };
    let [address, file, line] = [0, 1, 1];
    const addRow = (): void => {
      sequence.addresses.push(address);
      sequence.files.push(file);
      sequence.lines.push(line);
    };
    while (cursor.at < end) {
      const code = cursor.byte();
      if (code >= firstSpecial) {
        address += stepOf(code);
        line += lineBase + ((code - firstSpecial) % lineRange);
        addRow();
      } else if (code === LineOperation.EXTENDED) {
        const next = cursor.leb128() + cursor.at;
        const extended = cursor.byte();
        if (extended === SET_ADDRESS) address = cursor.unsigned(this.unit.addressSize);
        if (extended === END_SEQUENCE) {
          this.sequences.add([[sequence.addresses[0] ?? 0, address]], sequence);
          [sequence, address, file, line] = [{ addresses: [], files: [], lines: [] }, 0, 1, 1];
        }
        cursor.at = next;
      } else if (code === LineOperation.COPY) addRow();
      else if (code === LineOperation.ADVANCE_PC) address += cursor.leb128() * instructionSize;
      else if (code === LineOperation.ADVANCE_LINE) line += cursor.leb128(true);
      else if (code === LineOperation.SET_FILE) file = cursor.leb128();
      else if (code === LineOperation.CONST_ADD_PC) address += stepOf(255);
      else if (code === LineOperation.FIXED_ADVANCE_PC) address += cursor.unsigned(2);
      else for (let count = operandCounts[code - 1] ?? 0; count > 0; count--) cursor.leb128();
    }
  }
}
