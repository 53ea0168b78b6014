from dspsim.cli.main import main

main()
