// One process runs all the cases. `types.ts` is only compiled.
import "./runs.js";
import "./outages.js";
import "./streams.js";
import "./worker.js";
