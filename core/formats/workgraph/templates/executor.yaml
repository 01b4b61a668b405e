name: executor
description: Implement, test and validate. Whatever fails goes back to the implementer.
placeholders:
  impl: impl
  test: test
  validator: validator
nodes:
  - {nodeName: impl, agent: "{{impl}}"}
  - {nodeName: test, agent: "{{test}}"}
  - {nodeName: validator, agent: "{{validator}}"}
edges:
  - {from: impl, to: test}
  - {from: test, to: validator}
  - {from: test, to: impl, condition: fail, edgeKind: backward}
  - {from: validator, to: impl, condition: fail, edgeKind: backward}
