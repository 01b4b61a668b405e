name: team
nodes:
  - nodeName: planner
    nodeType: subgraph
    graph:
      nodes: [{nodeName: requirements}, {nodeName: design}]
      edges:
        - {from: requirements, to: design}
        - {from: design, to: requirements, condition: fail, edgeKind: backward}
  - nodeName: coder
    nodeType: subgraph
    graph:
      nodes: [{nodeName: implement}, {nodeName: tests}]
      edges:
        - {from: implement, to: tests}
        - {from: tests, to: implement, condition: fail, edgeKind: backward}
  - nodeName: validator
    nodeType: subgraph
    graph:
      onDeadEnd: compensate  # a failure that names no target fails this node too, rather than blocking
      nodes: [{nodeName: review}]
edges:
  - {from: planner, to: coder}
  - {from: coder, to: validator}
  - {from: coder, to: planner, condition: fail, edgeKind: backward}
  - {from: validator, to: coder, condition: fail, edgeKind: backward}
  - {from: validator, to: planner, condition: fail, edgeKind: backward, failReason: input_underspecified}
