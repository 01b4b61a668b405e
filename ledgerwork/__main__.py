from ledgerwork.interfaces.cli import main

main()
