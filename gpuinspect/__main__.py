import sys

from gpuinspect.cli import main

sys.exit(main())
