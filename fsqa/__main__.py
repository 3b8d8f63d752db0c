from fsqa.cli.main import main

main()
