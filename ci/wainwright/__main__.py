from wainwright.cli import main

main()
