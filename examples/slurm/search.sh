#!/bin/bash
# One search on several nodes. Replace DATA, and give this to sbatch. The chief's port has no authentication.
#SBATCH --nodes=2 --ntasks-per-node=1 --mem=8G --time=4:00:00
export KERASTUNER_ORACLE_IP=$(scontrol show hostnames | head -1) KERASTUNER_ORACLE_PORT=8000
srun bash -c 'KERASTUNER_TUNER_ID=$([ $SLURM_PROCID = 0 ] && echo chief || echo worker$SLURM_PROCID) \
  tfp-uq tune DATA --out runs/tuned'
