nodes:
  - nodeName: planner
    nodeType: subgraph
    graph:
      nodes: [{nodeName: requirements}, {nodeName: design}]
      edges:
        - {from: requirements, to: design}
        - {from: design, to: requirements, condition: fail, edgeKind: backward}
