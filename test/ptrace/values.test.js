import { valueTests } from "../kernel/values-cases.js";
import { cliTest } from "../support/index.js";

valueTests("ptrace", cliTest);
