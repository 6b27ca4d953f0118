"""The `eirm` command for spark-submit, which wants a Python file: spark-submit [OPTIONS] submit.py run CYCLE.yaml"""

from eirm_pipelines.cli import main

if __name__ == "__main__":
    main()
