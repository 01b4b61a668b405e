// Writes src/schema.ts from the server's OpenAPI document. PYTHON names an interpreter that has ledgerwork[server].
// openapi-typescript needs the API of TypeScript 5. The package itself is compiled by 7, which is much faster.

import { execFileSync } from "node:child_process";
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import openapiTS, { astToString } from "openapi-typescript";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const checkouts = here("../../../.venv/bin/python");
const python = process.env.PYTHON ?? (existsSync(checkouts) ? checkouts : "python3");

let document;
try {
  document = execFileSync(python, [here("openapi.py")], { maxBuffer: 2 ** 26, stdio: ["ignore", "pipe", "inherit"] });
} catch {
  console.error(`${python} could not describe the API. Set PYTHON to an interpreter that has ledgerwork[server].`);
  process.exit(1);
}
// A field that has a default may be left out of a request.
const types = await openapiTS(JSON.parse(document), { defaultNonNullable: false });
writeFileSync(here("../src/schema.ts"), astToString(types));
rmSync(here("../dist"), { recursive: true, force: true });
