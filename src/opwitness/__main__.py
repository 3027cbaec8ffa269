from opwitness.cli.main import main

main()
