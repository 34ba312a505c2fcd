import sys

from timlcy._cli import main

sys.exit(main())
