apiVersion: v2
name: quoin
description: A Quoin cluster for applications, with TLS, auth, encryption at rest and backups
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
