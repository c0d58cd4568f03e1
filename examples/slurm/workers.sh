#!/bin/bash
# One model on several nodes. Replace DATA, add your cluster's --partition and any --gres, and give this to sbatch.
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=4 --mem=8G --time=4:00:00
export HOSTS=$(scontrol show hostnames | sed 's/.*/"&:2222"/' | paste -sd,)
srun --cpus-per-task=$SLURM_CPUS_PER_TASK --kill-on-bad-exit bash -c \
  'TF_CONFIG="{\"cluster\": {\"worker\": [$HOSTS]}, \"task\": {\"type\": \"worker\", \"index\": $SLURM_PROCID}}" \
  tfp-uq train DATA --model bucan --out runs/bucan'
