package flintml;

import java.util.Arrays;
import java.util.List;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.ml.linalg.SparseVector;
import org.apache.spark.ml.linalg.Vector;
import org.apache.spark.sql.Row;

/**
 * A {@code CountVectorizerModel}. Given text instead of tokens, it is a {@code Tokenizer} too.
 *
 * <p>The vocabulary is one array, so that it broadcasts quickly and a token needs no String. It
 * holds the number of slots, the slots of a hash table, and the terms. A slot is 0 or the place of
 * a term, which is its index, its length and its characters.
 */
public final class TermCounter extends FeatureScorer {
  private static final long serialVersionUID = 1L;

  private Broadcast<int[]> broadcast;
  private transient volatile int[] vocabulary;
  private int size;
  private double minTF;
  private boolean binary;

  /** The vocabulary's array, or null if a term is null or repeated, or they are too many. */
  public static int[] index(String[] terms) {
    long slots = 4L * Integer.highestOneBit(terms.length | 1);
    long length = 1 + slots;
    for (String term : terms) {
      length += term == null ? Integer.MAX_VALUE : 2 + term.length();
    }
    if (length > 1 << 30) {
      return null;
    }
    int[] table = new int[(int) length];
    table[0] = (int) slots;
    for (int index = 0, place = 1 + table[0]; index < terms.length; index++) {
      String term = terms[index];
      int slot = slotOf(table, term, 0, term.length());
      if (table[slot] != 0) {
        return null;
      }
      table[slot] = place;
      table[place++] = index;
      table[place++] = term.length();
      for (int i = 0; i < term.length(); i++) {
        table[place++] = term.charAt(i);
      }
    }
    return table;
  }

  public void configure(Broadcast<int[]> vocabulary, int size, double minTF, boolean binary) {
    this.broadcast = vocabulary;
    this.size = size;
    this.minTF = minTF;
    this.binary = binary;
  }

  @Override
  public Vector call(Row inputs) {
    if (vocabulary == null) {
      vocabulary = broadcast.value();
    }
    Object cell = inputs.get(0);
    if (cell == null) {
      throw new NullPointerException("A row's text or tokens are null. Filter out those rows.");
    }
    return count(
        cell instanceof String
            ? lookUpWords(vocabulary, ((String) cell).toLowerCase())
            : lookUpTokens(vocabulary, inputs.getList(0)));
  }

  /** Each token's index in the vocabulary, or -1. */
  private static int[] lookUpTokens(int[] table, List<String> tokens) {
    int[] found = new int[tokens.size()];
    int count = 0;
    for (String token : tokens) {
      found[count++] = token == null ? -1 : indexOf(table, token, 0, token.length());
    }
    return found;
  }

  /** The same for the tokens of {@code text.split("\\s")}, which drops empty ones at the end. */
  private static int[] lookUpWords(int[] table, String text) {
    int length = text.length();
    while (length > 0 && isSpace(text.charAt(length - 1))) {
      length--;
    }
    if (length == 0 && !text.isEmpty()) {
      return new int[0];
    }
    int[] found = new int[1 + length / 4];
    int count = 0;
    for (int start = 0, end = 0; start <= length; start = ++end) {
      while (end < length && !isSpace(text.charAt(end))) {
        end++;
      }
      if (count == found.length) {
        found = Arrays.copyOf(found, 2 * count);
      }
      found[count++] = indexOf(table, text, start, end);
    }
    return Arrays.copyOf(found, count);
  }

  private static boolean isSpace(char letter) {
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
  }

  private static int indexOf(int[] table, String text, int start, int end) {
    int place = table[slotOf(table, text, start, end)];
    return place == 0 ? -1 : table[place];
  }

  /** The slot that holds this part of the text, or the empty one where it would go. */
  private static int slotOf(int[] table, String text, int start, int end) {
    int hash = 0;
    for (int i = start; i < end; i++) {
      hash = (hash + text.charAt(i)) * 0x9E3779B1;
    }
    for (hash ^= hash >>> 15; ; hash++) {
      int slot = 1 + (hash & (table[0] - 1));
      if (table[slot] == 0 || matches(table, table[slot], text, start, end)) {
        return slot;
      }
    }
  }

  private static boolean matches(int[] table, int place, String text, int start, int end) {
    boolean equal = table[place + 1] == end - start;
    for (int i = start; equal && i < end; i++) {
      equal = table[place + 2 + i - start] == text.charAt(i);
    }
    return equal;
  }

  private Vector count(int[] found) {
    Arrays.sort(found);
    double least = minTF >= 1 ? minTF : found.length * minTF;
    int[] indices = new int[found.length];
    double[] counts = new double[found.length];
    int kept = 0;
    for (int start = 0, end = 0; start < found.length; start = end) {
      while (end < found.length && found[end] == found[start]) {
        end++;
      }
      if (found[start] >= 0 && end - start >= least) {
        indices[kept] = found[start];
        counts[kept++] = binary ? 1 : end - start;
      }
    }
    return new SparseVector(size, Arrays.copyOf(indices, kept), Arrays.copyOf(counts, kept));
  }
}
