"""Reads custom data: the user's directory trees and tables."""
