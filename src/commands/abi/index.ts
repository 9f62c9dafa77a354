import type { Command } from "commander";
import type { DialectDescription, NamedRequest, RequestDescription } from "../../abi/lttng/describe.ts";
import { dialectNames, type DialectName } from "../../abi/lttng/dialect-names.ts";
import { HitctlError } from "../../common/errors.ts";
import { table, type Column, type Report, type Table, memberColumns } from "../../output/report.ts";
import { defineCommand, defineGroup } from "../framework/define.ts";
import { choiceOption } from "../framework/options.ts";
import type { Hexadecimal, Signed } from "../../output/json-members.ts";

type RequestJson = Omit<RequestDescription, "number"> & { number: Hexadecimal };
type EnumJson = { name: string; values: Record<string, Signed<number>> };
export type DialectJson = Omit<DialectDescription, "requests" | "enums"> & {
  requests: RequestJson[];
  enums: EnumJson[];
};
export type DecodeJson = { number: Hexadecimal; requests: (RequestJson & Pick<NamedRequest, "dialects">)[] };

const TYPE_AND_COMMAND = 0xffff;

const requestColumns: Column<RequestDescription>[] = [
  { title: "request", value: ({ name }) => name },
  ...memberColumns({ number: "text", direction: "text", size: "number" }),
  { title: "argument", value: ({ argument }) => argument ?? undefined },
];

function dialectTables({ requests, structs, enums }: DialectDescription): Table[] {
  const fields = structs.flatMap(({ name: struct, size, fields }) =>
    fields.map((field) => ({ struct, struct_size: size, field: field.name, ...field })),
  );
  const members = enums.flatMap(({ name, values }) =>
    Object.entries(values).map(([member, value]) => ({ enum: name, member, value })),
  );
  const fieldColumns = memberColumns({ field: "text", offset: "number", size: "number", type: "text" });
  return [
    table(requests, requestColumns),
    table(fields, [...memberColumns({ struct: "text", struct_size: "number" }), ...fieldColumns]),
    table(members, memberColumns({ enum: "text", member: "text", value: "number" })),
  ];
}

async function decode(text: string, dialect: DialectName | undefined): Promise<Report<DecodeJson>> {
  const { findRequests, requestText } = await import("../../abi/lttng/describe.ts");
  const { parseRequestNumber } = await import("./request-number.ts");
  const number = parseRequestNumber(text);
  const requests = findRequests(number, dialect ? [dialect] : dialectNames);
  if (requests.length === 0) {
    const near = findRequests(number, dialectNames, TYPE_AND_COMMAND).map(
      (request) => `${request.name} is ${request.number} in ${request.dialects.join(", ")}`,
    );
    const message = `${requestText(number)} is not a request of ${dialect ? `dialect ${dialect}` : "any LTTng dialect"}`;
    const hint = near.length > 0 ? near.join("; ") : "hitctl abi show lists them; the third byte of each is F6";
    throw new HitctlError("OUT_OF_RANGE", message, { hint });
  }
  const dialects: Column<NamedRequest> = { title: "dialects", value: (request) => request.dialects.join(" ") };
  return {
    json: () => ({ number: requestText(number), requests }),
    tables: () => [table(requests, [...requestColumns, dialects])],
  };
}

export function register(parent: Command): void {
  const abi = defineGroup(parent, { usage: "abi", summary: "look up the ioctls of the LTTng kernel tracer" });

  defineCommand(abi, {
    usage: "show",
    summary: "print a dialect's requests, structs and enums",
    description: "Sizes and offsets are in bytes. Names drop the headers' lttng_kernel_abi_ prefix.",
    examples: [
      "hitctl abi show --dialect 2.13",
      "hitctl abi show --json | jq '.structs[] | select(.name == \"event\")'",
    ],
    options: [choiceOption("--dialect <dialect>", "the dialect; by default the latest", dialectNames)],
    formats: ["table", "json", "markdown"],
    async run({ options: { dialect = "2.16" } }): Promise<Report<DialectJson>> {
      const description = (await import("../../abi/lttng/describe.ts")).describeDialect(dialect);
      return { json: () => description, tables: () => dialectTables(description), notes: [`dialect ${dialect}`] };
    },
  });

  defineCommand(abi, {
    usage: "decode <request>",
    summary: "name an ioctl request, given its number",
    description: "The request is a number, or the _IOC(...) form that strace prints.",
    examples: ["hitctl abi decode 0x40C0F684", "hitctl abi decode '_IOC(_IOC_WRITE, 0xf6, 0x84, 0xc0)'"],
    options: [choiceOption("--dialect <dialect>", "look in this dialect alone", dialectNames)],
    run: ({ args: [request = ""], options }) => decode(request, options.dialect),
  });
}
