from ledgerwork.ops.cli import main

main()
