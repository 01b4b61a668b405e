name: planner
description: From a business need to a design and its benchmark. Each node falls back to the one before.
placeholders:
  brd: brd
  prd: prd
  sdd: sdd
  benchmark: benchmark
  validator: validator
nodes:
  - {nodeName: brd, agent: "{{brd}}"}
  - {nodeName: prd, agent: "{{prd}}"}
  - {nodeName: sdd, agent: "{{sdd}}"}
  - {nodeName: benchmark, agent: "{{benchmark}}"}
  - {nodeName: validator, agent: "{{validator}}"}
edges:
  - {from: brd, to: prd}
  - {from: prd, to: sdd}
  - {from: sdd, to: benchmark}
  - {from: benchmark, to: validator}
  - {from: prd, to: brd, condition: fail, edgeKind: backward}
  - {from: sdd, to: prd, condition: fail, edgeKind: backward}
  - {from: benchmark, to: sdd, condition: fail, edgeKind: backward}
  - {from: validator, to: benchmark, condition: fail, edgeKind: backward}
