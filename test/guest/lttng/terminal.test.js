/** What test/terminal cannot run on the host. */
import { kernelTest, isThorough } from "../../support/index.js";
import { examples, needsGuest, tryExample } from "../../terminal/examples.js";
import { allStreams, checkWrapper, forEachOf } from "../../terminal/support.js";
import { inGuest, usuallyOn } from "./support.js";

for (const example of examples.filter(needsGuest)) {
  usuallyOn(/lttng|record|stat|trace|top/.test(example) ? "2.16" : "2.13", kernelTest)(
    example,
    inGuest,
    async (box) => void (await tryExample(box, example)),
  );
}

const record = (kinds) => ["record", "-e", "syscall:exit_group", "-o", kinds];

usuallyOn("2.13", kernelTest)("record, with each stream a terminal, a pipe, a file and closed", inGuest, (box) =>
  forEachOf(isThorough ? allStreams : ["ttt", "cpf", "pfc", "fcp"], (kinds) => {
    // The form that goes with jq, wherever stdout can be read as JSON.
    const json = "pf".includes(kinds[1]);
    return checkWrapper(box, kinds, { flags: record, json, report: json ? /"discarded":0/ : /discarded 0 events/ });
  }),
);
