// Package keyring holds the keys of encryption at rest.
package keyring
