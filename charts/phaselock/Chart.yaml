apiVersion: v2
name: phaselock
description: Controls what an AI agent's model can see and use in each phase of a task, with signed evidence.
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars and ValidatingAdmissionPolicy.
kubeVersion: '>=1.30.0-0'
