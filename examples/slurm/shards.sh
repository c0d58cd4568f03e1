#!/bin/bash
# Slides in four shards, and a job that joins them in one table and worklist. Replace STUDY and SLIDES, and run this.
SLIDE="tfp-uq slide STUDY SLIDES"
NEEDS="--cpus-per-task=4 --mem=8G --time=4:00:00"
mkdir -p all part1 part2 part3 part4
JOB=$(sbatch --parsable $NEEDS --array=1-4 --wrap "$SLIDE --shard \$SLURM_ARRAY_TASK_ID/4 --out part\$SLURM_ARRAY_TASK_ID")
sbatch $NEEDS --dependency=afterany:$JOB --wrap "cp -a part*/. all && $SLIDE --out all"
