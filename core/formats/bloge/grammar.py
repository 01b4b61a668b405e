"""The grammar. It is wider than the language, so that the compiler can refuse a thing by its name.

Comments are blanked before it is applied. Line ends mean nothing, and commas between entries are optional.
"""

_QUOTED = r'"(?:[^"\\\n]|\\.)*+"'
_CODE = rf'(?:[^{{}}"\n]|{_QUOTED})'
# What stands between ${ and } may hold strings, and two more levels of braces.
INTERPOLATION = rf"\$\{{(?:{_CODE}|\{{(?:{_CODE}|\{{{_CODE}*+\}})*+\}})*+\}}"
STRING = rf'"(?:[^"\\$\n]|\\.|\$(?!\{{)|{INTERPOLATION})*+"'

GRAMMAR = rf"""
file: imports "graph" name members
imports: import*
import: "import" STRING "as" name
members: _block{{_in_graph}}
_in_graph: _member | saga | input_type | output_type
_member: node | transform | branch | foreach | loop | wait | await | table | schema
_block{{entry}}: "{{" (entry ","?)* "}}"
_round{{entry}}: "(" (entry ","?)* ")"

saga: "saga" _block{{option}}
option: name "=" expr
pair: (name | STRING) ":" expr
binds: _block{{option}}
object: _block{{pair}}

schema: "schema" name fields
input_type: "input" (fields | ":" named)
output_type: "output" (fields | ":" named)
fields: _block{{field}}
field: name ":" type
?type: named | fields
named: name [OPTIONAL]

node: "node" name ":" (name | subgraph) _block{{_in_node}}
subgraph: name "(" STRING ")"
_in_node: option | input | output_type | compensate
input: "input" binds
compensate: "compensate" ":" name _block{{_in_compensate}}
_in_compensate: option | input

transform: "transform" name _block{{_in_transform}}
_in_transform: let | result
let: "let" name "=" expr
result: name [":" type] "=" expr

branch: "branch" [mode] "on" expr _block{{arm}}
mode: "mode" "=" name
arm: (expr | otherwise) "->" name
otherwise: OTHERWISE

foreach: "foreach" name ":" variables "in" expr [SEQUENTIAL] _block{{_in_foreach}}
variables: name | "(" name (","? name)? ")"
_in_foreach: option | _member

loop: "loop" name _block{{_in_loop}}
_in_loop: option | _member | carry | until
carry: "carry" object
until: "until" expr

wait: "wait" name "=" expr "after" name _block{{_in_wait}}?
_in_wait: option | on_timeout | on_fire
on_timeout: "on_timeout" binds
on_fire: "on_fire" binds
await: "await" name _block{{_in_await}}
_in_await: option | on_timeout | event
event: "event" STRING ["where" option]

table: "decision_table" name parameters "hit" "=" name "->" type _block{{rule}}
parameters: _round{{option}}
rule: (conditions | otherwise) "->" expr
conditions: "rule" _round{{pair}}

?expr: coalesce | coalesce "?" expr ":" expr -> ternary
?coalesce: either | either ("??" either)+
?either: both | both ("||" both)+
?both: equality | equality ("&&" equality)+
?equality: order | equality (EQUAL | UNEQUAL) order -> binary
?order: sum | sum ((ORDER | IN) sum)+
?sum: product | sum (PLUS | MINUS) product -> binary
?product: unary | product TIMES unary -> binary
?unary: postfix | (NOT | MINUS) unary
?postfix: atom
    | postfix (DOT | SAFE_DOT) name -> member
    | postfix (BRACKET | SAFE_BRACKET) expr "]" -> index
    | postfix _round{{_argument}} -> call
_argument: expr | lambda
lambda: expr "->" expr
?atom: NUMBER | DURATION | STRING | TRUE | FALSE | NULL | variable | object | list | when | group
list: BRACKET (expr ","?)* "]"
group: "(" expr ("," expr)* ")"
when: _WHEN_OPEN (case ","?)* "}}" | "when" subject _block{{case}}
subject: expr
case: (expr | otherwise) "->" expr

!variable: _word
!name: _word | "when" | OTHERWISE | TRUE | FALSE | NULL | IN
!_word: NAME | SEQUENTIAL | "import" | "as" | "graph" | "saga" | "schema" | "input" | "output" | "node"
    | "compensate" | "transform" | "let" | "branch" | "mode" | "on" | "foreach" | "loop" | "carry" | "until"
    | "wait" | "after" | "on_timeout" | "on_fire" | "await" | "event" | "where" | "decision_table" | "hit" | "rule"

NAME: /[^\W\d]\w*/
NUMBER.2: /[0-9]++(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+(?!\w)/
DURATION: /[0-9]++(?:\.[0-9]++)?+\w+/
STRING: /{STRING}/
_WHEN_OPEN.2: /when\s*\{{/
OTHERWISE: "otherwise"
SEQUENTIAL: "sequential"
TRUE: "true"
FALSE: "false"
NULL: "null"
IN: "in"
OPTIONAL: "?"
EQUALS: "="
EQUAL: "=="
UNEQUAL: "!="
ORDER: /[<>]=?/
PLUS: "+"
MINUS: "-"
TIMES: /[*\/%]/
NOT: "!"
DOT: "."
SAFE_DOT: "?."
BRACKET: "["
SAFE_BRACKET: "?["
%ignore /\s+/
"""
