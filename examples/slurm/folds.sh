#!/bin/bash
# A job for each fold, and one that finishes the study and any fold that was stopped. Replace DATA, and run this.
TRAIN="tfp-uq train DATA --model bucan --folds 5 --out runs/bucan"
NEEDS="--cpus-per-task=4 --mem=8G --time=4:00:00"
JOB=$(sbatch --parsable $NEEDS --array=1-5 --wrap "$TRAIN --fold \$SLURM_ARRAY_TASK_ID")
sbatch $NEEDS --dependency=afterany:$JOB --wrap "$TRAIN"
