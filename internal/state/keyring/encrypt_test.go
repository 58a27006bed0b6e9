package keyring

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// plainlySealed spells out the format of a box, with no buffer shared.
func plainlySealed(key, context, plaintext []byte) []byte {
	mac := hmac.New(sha256.New, derive(key, "nonce"))
	mac.Write(slices.Concat([]byte{byte(len(context))}, context, plaintext))
	nonce := mac.Sum(nil)[:16]
	aead := must(cipher.NewGCMWithNonceSize(must(aes.NewCipher(derive(key, "cipher"))), 16))
	return slices.Concat(nonce, aead.Seal(nil, nonce, plaintext, context))
}

func TestCommandsAndRowsKeepTheirFormat(t *testing.T) {
	key := bytes.Repeat([]byte{7}, KeyBytes)
	ring := &State{keys: []Key{{ID: 3, box: newBox(key)}}}
	for size := range 300 {
		value := bytes.Repeat([]byte{byte(size)}, size)
		want := slices.Concat([]byte{1, 0, 0, 0, 3}, plainlySealed(key, []byte{'r', byte(pebblestore.Values), 'k'}, value))
		if row := ring.EncryptRow(nil, pebblestore.Values, []byte("k"), value); !bytes.Equal(row, want) {
			t.Fatalf("a row of %d bytes is %x, want %x", size, row, want)
		}

		flat := &pb.TxnRequest{Compare: []*pb.Compare{{Key: value}}}
		nested := &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: flat}}}}
		for _, c := range []*command.Command{command.Put(&pb.PutRequest{Value: value}), command.Txn(flat), command.Txn(nested)} {
			encrypted := must(ring.EncryptCommand(c, 9)).GetEncrypted()
			box := plainlySealed(key, []byte{'c', 0, 0, 0, 0, 0, 0, 0, 9}, must(proto.Marshal(c)))
			if want := (&command.Encrypted{Key: 3, Salt: 9, Box: box}); !proto.Equal(encrypted, want) {
				t.Fatalf("%v is %v, want %v", c, encrypted, want)
			}
			if back, err := ring.DecryptCommand(encrypted, command.MaxLevel); err != nil || !proto.Equal(back, c) {
				t.Fatalf("%v comes back as %v, %v", c, back, err)
			}
		}
	}
}
