name: organisation
description: A planner, a coder and a validator, each a subgraph with breakers of its own.
placeholders:
  planner_graph: planner
  coder_graph: executor
  validator_graph: validator
nodes:
  - {nodeName: planner, nodeType: subgraph, graph: "{{planner_graph}}"}
  - {nodeName: coder, nodeType: subgraph, graph: "{{coder_graph}}"}
  - {nodeName: validator, nodeType: subgraph, graph: "{{validator_graph}}"}
edges:
  - {from: planner, to: coder}
  - {from: coder, to: validator}
  - {from: coder, to: planner, condition: fail, edgeKind: backward}
  - {from: coder, to: planner, condition: fail, edgeKind: backward, failReason: breaker_tripped, maxLoops: 1}
  - {from: validator, to: coder, condition: fail, edgeKind: backward}
  - {from: validator, to: coder, condition: fail, edgeKind: backward, failReason: breaker_tripped, maxLoops: 1}
  - {from: validator, to: planner, condition: fail, edgeKind: backward, failReason: input_underspecified}
