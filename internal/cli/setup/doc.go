// Package setup writes and maintains the directory of `quoin init`:
//
//	ca/            the two authorities, with their private keys
//	members/NAME/  all that one member needs, wherever it is copied to
//	clients/NAME/  a client's certificate, and its ETCDCTL_* variables
//	root-password
//
// The files are the only record: the members are those that have a folder with a config file.
//
// No function here changes anything. Each returns a Plan, so that a dry run takes the same path as a real one. A folder
// appears whole or not at all, and a file is replaced in one step. Unless a new key is asked for, a sound certificate keeps
// its key when it is signed again, so the two match at every moment.
package setup

const (
	authoritiesDir = "ca"
	membersDir     = "members"
	clientsDir     = "clients"

	// PasswordFile is in the directory, ConfigFile in a member's folder, and EnvFile in a client's.
	PasswordFile = "root-password"
	ConfigFile   = "quoin.yaml"
	EnvFile      = "env"

	joinTokenFile     = "join-token"
	encryptionKeyFile = "encryption-key"
	rootUsersFile     = "root-users"

	// Each of these has a certificate and a key.
	clientCA, peerCA                 = "client-ca", "peer-ca"
	serverPair, peerPair, clientPair = "server", "peer", "client"
	certSuffix, keySuffix            = ".crt", ".key"
)
