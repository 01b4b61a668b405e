name: executor-fanout
description: Split the work in two, implement and test each half, then merge, integrate and validate.
placeholders:
  split: split
  impl: impl
  test: test
  merge: merge
  integration: integration
  validator: validator
nodes:
  - {nodeName: split, agent: "{{split}}"}
  - {nodeName: impl_a, agent: "{{impl}}"}
  - {nodeName: test_a, agent: "{{test}}"}
  - {nodeName: impl_b, agent: "{{impl}}"}
  - {nodeName: test_b, agent: "{{test}}"}
  - {nodeName: merge, agent: "{{merge}}"}
  - {nodeName: integration, agent: "{{integration}}"}
  - {nodeName: validator, agent: "{{validator}}"}
edges:
  - {from: split, to: impl_a}
  - {from: impl_a, to: test_a}
  - {from: split, to: impl_b}
  - {from: impl_b, to: test_b}
  - {from: test_a, to: merge}
  - {from: test_b, to: merge}
  - {from: merge, to: integration}
  - {from: integration, to: validator}
  - {from: impl_a, to: split, condition: fail, edgeKind: backward}
  - {from: test_a, to: impl_a, condition: fail, edgeKind: backward}
  - {from: impl_b, to: split, condition: fail, edgeKind: backward}
  - {from: test_b, to: impl_b, condition: fail, edgeKind: backward}
  - {from: merge, to: split, condition: fail, edgeKind: backward}
  - {from: integration, to: merge, condition: fail, edgeKind: backward}
  - {from: validator, to: integration, condition: fail, edgeKind: backward}
