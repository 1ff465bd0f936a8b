from piazzi.cli import main

raise SystemExit(main())
