"""Function words: articles, pronouns, prepositions, conjunctions and auxiliaries. The lists are model-written.

They are short on purpose. The usual lists also hold words such as "fire", "bill" and "interest", which name topics.
"""

# ruff: noqa: RUF001  (letters of other alphabets are meant)
import numpy as np
import scipy.sparse

# Words are split at apostrophes, so the lists hold the pieces, such as "isn" and "qu".
_LISTS = {
    "English": """a about above across after again against all almost along already also although always am among an
        and another any anyone anything are aren around as at be because been before being below between both but by
        can cannot cant could couldn did didn do does doesn doing don done dont down during each either else etc even
        ever every few for from get gets getting got had hadn has hasn have haven having he hello her here hers herself
        hi him himself his how however i if im in into is isn it its itself just let like ll many may me might mine more
        most much must my myself need neither no nor not now of off on once one only onto or other others our ours out
        over own per please re really said same says shall she should shouldn since so some someone something still
        such tell than thank thanks that the their theirs them themselves then there these they this those though
        through to too toward towards under until up upon us use used using ve very via vs want was wasn we were weren
        what whats when where whether which while who whom whose why will with within without won would wouldn yes yet
        you your yours yourself""",
    "German": """aber alle als also am an auch auf aus bei beim bin bis bitte da damit dann das dass dem den denn der
        des dich die diese diesem diesen dieser dieses dir doch du durch ein eine einem einen einer eines er es für
        gegen habe haben hat hatte hier ich ihm ihn ihr ihre ihren im in ist kann kein keine können man mehr mein meine
        meinem meinen meiner mich mir mit muss nach nicht noch nur ob oder ohne schon sehr sein seine sich sie sind so
        soll über um und uns unser unter vom von vor wann war waren warum was weil welche wenn wer werden wie wir wird
        wo wurde wurden zu zum zur zwischen""",
    "French": """à ai au aussi aux avec avez avoir avons bien car ce ces cet cette chez comme comment dans de depuis des
        donc dont du elle elles en entre est et étaient était été être fait faire il ils je la le les leur leurs lui ma
        mais me même mes moi mon ne nos notre nous on ont ou où par pas peut peux plus pour pourquoi qu quand que quel
        quelle qui sa sans se ses si son sont sous suis sur ta te tes ton tous tout toute très tu un une vers vos votre
        vous""",
    "Spanish": """al algo como cómo con cual cuál cuando cuándo de del desde donde dónde el él ella ellos en entre era
        es esa ese eso esta está están estas este esto estos estoy fue ha han hasta hay he la las le les lo los más me
        mi mis muy ni no nos para pero por porque puede puedo que qué quien se ser si sí sin sobre son su sus también
        te tengo tiene todo todos tu un una unas uno unos ya yo""",
    "Portuguese": """ao aos as às até com como da das de do dos ela elas ele eles em entre era essa esse esta está estão
        este estou eu foi foram há isso isto já mais mas me meu meus minha muito na não nas no nos nós num numa onde os
        ou para pela pelo pode por porque posso qual quando que quem são se sem ser seu seus sobre sua suas também tem
        tenho um uma você""",
    "Italian": """agli ai al all alla alle anche che chi ci come con cosa cui da dai dal dall dalla degli dei del dell
        della delle di dove ed era essere fra gli ha hanno ho il in io la le lei lo loro lui ma mi mia mio molto ne nei
        nel nell nella nelle noi non per perché più posso può quando quella quello questa questo se si sono stato su sua
        sui sul sulla suo tra tutti tutto un una uno""",
    "Dutch": """aan al als ben bij dan dat de deze die dit door een en er geen had heb hebben heeft het hij hoe hun ik
        in is je kan maar me meer met mij mijn moet naar niet nog nu of om ook op over te tot uit van veel voor waar
        waarom wat was we wel werd wij wil worden wordt ze zich zij zijn zo zou""",
    "Swedish, Danish and Norwegian": """af alla alle är at att av blev ble da de dem den denna denne der det detta dette
        din du där efter eller en er et ett etter for fra från för ha hade hadde han har havde hon hun hur hva hvad hvor
        hvordan ikke inte jag jeg kan man med meg men mig min mitt mot när når och också og også om på seg sig sin ska
        skal som så til till under vad var ved vi vid vil vill""",
    "Finnish": """ei että he hän ja jo joka jos kanssa koska kuin kun me mikä miksi minun minä miten mitä mutta myös ne
        niin nyt ole olen oli olla on ovat se sekä sen sinä tai te tämä vain voi""",
    "Polish": """aby ale bardzo być był była było co czy dla do gdy gdzie go ich jak jako jego jej jest jestem już
        kiedy która które który lub ma mam mi mnie moja moje może mój na nad nie od oraz po pod przed przez przy się są
        ta tak także te tego tej ten to tylko tym we za ze że""",
    "Czech": """aby ale bude by byl byla bylo co do jak jako je jeho jsem jsme jsou již kde když která které který má mi
        moje můj na nebo není od po pro proč před při se si tak také ten to ve za ze že""",
    "Hungarian": "az azt csak de egy el én és ez ezt ha hogy hogyan is kell lehet már meg még mert mi miért mint nem "
    "nincs sem vagy van volt",
    "Romanian": "acest această al ale am ar au ca că care ce cu cum dacă dar de din este fără fi fost în la lui mai nu "
    "pe pentru poate prin să sau se și sunt un unei unui",
    "Turkish": """ama ben beni benim bir biz bu çok da daha de değil diye en gibi her için ile ise kadar ki mi mı mu mü
        nasıl ne neden olan olarak sen siz sonra şu var ve veya ya yok""",
    "Indonesian": """ada adalah akan anda apa atau bagaimana bahwa bisa dalam dan dapat dari dengan di dia ini itu jika
        juga kami karena ke kita lebih mereka oleh pada sangat saya sebagai sudah telah tetapi tidak untuk yang""",
    "Vietnamese": "bị các cho có của cũng đã đang để đến được gì khi không là mà một này những nhưng rất sẽ thì tôi "
    "trong từ và vào về với",
    "Russian": """без бы был была были было быть вам вас во вот все всё вы где да для до его ее её если есть еще ещё же
        за из или им их как когда кто ли меня мне мой моя может можно мы на над нас не нет но об он она они оно от очень
        по под после почему при про со так также там то только ты уже чем что чтобы эта эти это этот""",
    "Ukrainian": "або але без був була були було ви від він вона вони все де для до за із його її коли мене мені ми "
    "мій на не по при про та так також ти це цей чи що щоб як який",
    "Greek": """αλλά από αυτή αυτό για δεν είναι ένα έχει θα και κατά με μια μου να οι όταν ότι που πώς σε στα στη στην
        στις στο στον τα τη την της τι τις το τον του τους των""",
    "Arabic": "أن أنا أو إذا إلى إن التي الذي الى ان بعد بين ثم حتى ذلك على عن عند في قبل قد كان كانت كل كما كيف لا لم "
    "لن ما مع من هذا هذه هل هو هي",
    "Persian": "آن از است اما او این با بر برای به بود تا در را شد شده که ما من می نیز ها های هم یا یک",
    "Hebrew": "אבל או אחרי איך אין אל אם אני את גם הוא היא היה הם זאת זה יש כי כל לא לי מה מן עד על עם של שלי",
    "Hindi": "आप इस उस एक और कर करने का कि किया की के कैसे को क्या गया जो तो था थी थे नहीं ने पर भी मुझे मेरा मेरी मेरे "
    "में मैं यह या रहा रही लिए वह से हम ही हूँ है हैं हो",
    "Korean": "것 그 그리고 나는 내 더 등 또는 및 수 어떻게 이 있는 있다 있습니다 저는 제 중 하는 하지만 할 합니다",
    "Chinese": "的 了 是 我 你 他 她 它 们 們 这 這 那 也 很 吗 嗎 呢 吧 啊 么 麼 什 怎",
}
LANGUAGES = [frozenset(words.split()) for words in _LISTS.values()]

# Stop words that may stand inside a phrase, as in "point of sale", and that may also end one, as in "top up".
LINKS = frozenset({"of", "not", "de", "del", "di", "du", "da", "do", "von", "van"})
PARTICLES = frozenset({"up", "out", "off"})


def listed_stop_words(words: list[str], occurrences: scipy.sparse.csr_matrix) -> np.ndarray:
    """Which of the lower-case words are stop words in most texts that hold them, by a (texts, words) matrix of ones.

    "car" is one in French and not in English. A text's language is that with most stop words in it. The language of
    the other texts, or else English, counts for up to one and a half words more, which decides for short texts.
    """
    known = frozenset.union(*LANGUAGES)
    columns = np.array([column for column, word in enumerate(words) if word in known], np.intp)
    listed = np.array([[words[column] in language for column in columns] for language in LANGUAGES], np.float32)
    present = occurrences[:, columns]
    hits = present @ listed.T
    votes = np.bincount(hits.argmax(axis=1), hits.max(axis=1) >= 2, len(LANGUAGES))
    votes[0] += 0.5
    pairs, languages = present.tocoo(), (hits + 1.5 * votes / votes.max()).argmax(axis=1)
    balance = np.bincount(pairs.col, listed[languages[pairs.row], pairs.col] - 0.5, len(columns))
    is_stop = np.zeros(len(words), bool)
    is_stop[columns] = balance >= 0
    return is_stop
