package access

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/bcrypt"

	"github.com/quoinkv/quoin/internal/api/flow"
)

// Why a login fails.
var (
	ErrLoginFailed = errors.New("wrong user or password")
	ErrNoPassword  = errors.New("the user has no password")
)

// Passwords hashes and checks passwords, in turns.
type Passwords struct {
	cost int
	// decoy is a well-formed hash that stands in for one which does not exist.
	decoy []byte
	turns *flow.Gate
}

// NewPasswords takes bcrypt's default for a cost that is out of range.
func NewPasswords(cost int, turns *flow.Gate) Passwords {
	if cost < bcrypt.MinCost || cost > bcrypt.MaxCost {
		cost = bcrypt.DefaultCost
	}
	const saltAndSumChars = 53
	return Passwords{cost: cost, decoy: fmt.Appendf(nil, "$2a$%02d$%s", cost, strings.Repeat(".", saltAndSumChars)), turns: turns}
}

// Hash returns what is stored of a password.
func (p Passwords) Hash(ctx context.Context, account *flow.Account, password string) ([]byte, error) {
	turn, err := account.Acquire(ctx, p.turns, 1)
	if err != nil {
		return nil, err
	}
	defer turn.Release()
	return bcrypt.GenerateFromPassword([]byte(password), p.cost)
}

// Check returns ErrLoginFailed unless password matches hash. With no hash it fails, and takes as long to do so.
func (p Passwords) Check(ctx context.Context, account *flow.Account, hash []byte, password string) error {
	turn, err := account.Acquire(ctx, p.turns, 1)
	if err != nil {
		return err
	}
	defer turn.Release()
	_, unusable := bcrypt.Cost(hash)
	if unusable != nil {
		hash = p.decoy
	}
	if bcrypt.CompareHashAndPassword(hash, []byte(password)) != nil || unusable != nil {
		return ErrLoginFailed
	}
	return nil
}
