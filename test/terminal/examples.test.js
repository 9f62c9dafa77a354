import { describe, expect, test } from "vitest";
import { cliTest, kernelTest } from "../support/index.js";
import { examples, needsGuest, tryExample } from "./examples.js";

const programs = ["jq", "make", "zsh"];
const JQ_EXAMPLE = "hitctl run -e syscall:fsync --json -- ./test.sh | jq .total";

test("the examples of the README and of --help are found", () => {
  expect(examples).toEqual(expect.arrayContaining([JQ_EXAMPLE, "npm start -- run -- ls /", "hitctl holder stop"]));
});

describe("as root", () => {
  for (const example of examples.filter((each) => !needsGuest(each))) {
    kernelTest(example, { programs }, async (box) => void (await tryExample(box, example)));
  }
  kernelTest("the example with jq shows its number", async (box) =>
    expect(await tryExample(box, JQ_EXAMPLE)).toBe("1\n"),
  );
});

describe("as an ordinary user", () => {
  const options = { programs, unprivileged: true };
  for (const example of examples.filter((each) =>
    /^hitctl (run (?!.*u(ret)?probe)|trace .* -- |tprof monitor|doctor$)/.test(each),
  )) {
    cliTest(example, options, async (box) => void (await tryExample(box, example)));
  }
  cliTest("the example with jq shows its number", options, async (box) => {
    expect(await tryExample(box, JQ_EXAMPLE)).toMatch(/^hitctl: counting with ptrace.*\n1\n$/);
  });
});
